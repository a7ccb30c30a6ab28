"""From weights to estimates, a stack at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Estimates, Schema, Weights
from filler_dist.methods.guided.series.autoregression import Autoregression
from filler_dist.methods.guided.series.framing import Framing
from filler_dist.methods.guided.series.guides import Guides, guide
from filler_dist.methods.guided.series.network import (
    GapInputs,
    RowInputs,
    SeriesArchitecture,
    SeriesNetwork,
)
from filler_dist.methods.guided.series.rhythm import read_clock
from filler_dist.methods.guided.series.scaling import Warp, standardise, units
from filler_dist.methods.guided.series.stacks import lay_out
from filler_dist.methods.guided.series.taps import gather
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.series import Segments, SeriesForm
from filler_dist.methods.validation.calibration import Z

CPU_BATCH, GPU_BATCH = 2**11, 2**16  # rows, or gaps


class GuidedSeriesPredictor:
    """The guides are worked out on the host, and the network runs on the device."""

    def __init__(self, weights: Weights, form: SeriesForm, schema: Schema, device: str) -> None:
        config, self.schema, self.device = weights.config, schema, hardware.locate(device)
        kept = {name: torch.tensor(value) for name, value in weights.tensors.items()}
        self.harmonics, self.taps, warp = (
            config["harmonics"],
            kept["taps"],
            Warp(*kept["network.warp"]),
        )
        fitted = kept["spreads"], kept["paces"], kept["groups"]
        self.framing = Framing(form, list(schema.levels), config["has_cohorts"], warp, *fitted)
        self.gaussian = Autoregression(config["lags"], lambda order, _: kept[f"gaussian.{order}"])
        network = networks.blank(SeriesNetwork, SeriesArchitecture(**config["shape"]))
        self.network = networks.restore(network, weights.tensors, "network.").to(self.device)
        self.batch = GPU_BATCH if hardware.is_gpu(self.device) else CPU_BATCH

    @torch.no_grad()
    def __call__(self, segments: Segments, wanted: np.ndarray, with_std: bool) -> Estimates:
        (centre, scale), found = units(self.schema), np.zeros((2, *wanted.shape))
        values = standardise(segments.values, self.schema)
        for stack in lay_out(segments, values, read_clock(segments.times, self.harmonics)):
            rows = stack.unfold(stack.rows).numpy()
            row, column = torch.from_numpy(wanted[rows]).nonzero().T
            if len(row):
                guides = guide(stack, self.framing, self.gaussian)
                answers = torch.cat(list(self._answer(guides, row, column)), 1)
                found[:, rows[row.numpy()], column.numpy()] = answers.cpu().numpy()
        return Estimates(found[0] * scale + centre, found[1] * (scale / Z))

    def _answer(self, guides: Guides, row: Tensor, column: Tensor) -> Iterator[Tensor]:
        """(2, k) estimates and half-widths, for one batch of gaps after another."""
        network, device = self.network, self.device
        rows = RowInputs(*(hardware.upload(x, device) for x in (guides.core, *guides[2:])))
        reach, contexts = 2 * sum(network.arch.dilations), []
        for start in range(0, len(rows.room), self.batch):
            first = max(0, start - reach)
            inputs = RowInputs(*(x[first : start + self.batch + reach] for x in rows))
            contexts.append(network.context(inputs)[start - first :][: self.batch])
        context = torch.cat(contexts)
        for places in zip(row.split(self.batch), column.split(self.batch), strict=True):
            parts = *places, gather(guides, self.taps, *places)
            gaps = GapInputs(*(hardware.upload(x, device) for x in parts))
            outputs = network(context, rows.codes, gaps)
            yield torch.stack(
                [network.estimates(gaps, outputs), outputs.log_widths.exp() * gaps.scale]
            )
