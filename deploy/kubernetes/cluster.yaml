# A cluster of GPU workers that stays up for many jobs. Set the image.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: filler
  namespace: filler
spec:
  scheduler:
    spec:
      <<: &pod
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        volumes:
          - {name: tmp, emptyDir: {}}
      containers:
        - name: scheduler
          <<: &container
            image: registry.example.com/filler-dist:0.2.0
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
              readOnlyRootFilesystem: true
            volumeMounts:
              - {name: tmp, mountPath: /tmp}
          command: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      type: ClusterIP # no address outside the cluster
      selector:
        dask.org/cluster-name: filler
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 4
    spec:
      <<: *pod
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          <<: *container
          # The operator sets DASK_SCHEDULER_ADDRESS and DASK_WORKER_NAME.
          command: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=4, --memory-limit=14GiB]
          envFrom:
            - secretRef: {name: filler-storage}
          resources:
            limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
