"""An append to Icechunk that kills itself at a given moment, or else just after its commit.

A moment is a log record, a write by the client, or the merging of a fork.
"""

import json
import logging
import os
import signal
import sys
from itertools import count

import icechunk

import filler_dist
from filler_dist.storage import objects


def main(paths, scheduler, reach, fatal):
    moments = count()

    def die():
        print(next(moments), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

    def step():
        if next(moments) == fatal:
            die()

    def follow(owner, name, then):
        really = getattr(owner, name)
        setattr(owner, name, lambda *given, **named: (really(*given, **named), then())[0])

    follow(logging.Logger, "log", step)
    follow(objects, "write", step)
    follow(icechunk.Session, "merge", step)
    follow(icechunk.Session, "commit", die)
    filler_dist.impute(*paths, append=True, scheduler=scheduler, progress=False, **reach)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
