"""Drawing the gaps of segments: first their states, then their amounts given those."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from filler_dist.methods.guided.series import rhythm
from filler_dist.methods.guided.series.stacks import Stack, lay_out
from filler_dist.methods.series import Segments, SeriesForm
from filler_dist.methods.series.draws.chains import Chain, StateGaps, choose_pairs
from filler_dist.methods.series.draws.coding import Coded, Coding
from filler_dist.methods.series.draws.dice import Dice, Use
from filler_dist.methods.series.draws.field import GaussianField
from filler_dist.stats import noise

MOST_READ = 24  # columns, by a chain
ITERATIONS = 4  # of a chain's fit, for each round of the Gaussian's
ROWS_PER_LAG = 8  # with fewer, the drawn weights of a distant lag would be wild
FARTHEST = 6.0  # of a feature


class Context(NamedTuple):
    """Segments in which the Gaussian has drawn every gap, as (n, ...) arrays."""

    values: np.ndarray
    others: np.ndarray
    clock: np.ndarray
    is_first: np.ndarray

    def features(self, rows: np.ndarray, reads: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The columns that it `reads` now and a step ago, and the cohort's view of its `own`."""
        earlier = rows - ~self.is_first[rows]
        parts = [self.values[np.ix_(x, reads)] for x in (rows, earlier)]
        parts += [self.others[np.ix_(rows, own)], self.clock[rows]]
        return np.hstack(parts).clip(-FARTHEST, FARTHEST)


@dataclass(frozen=True)
class SegmentSampler:
    coding: Coding
    harmonics: list[float]
    field: GaussianField
    chains: dict[int, Chain]  # by state. The label and constant fields have none.

    @classmethod
    def fit(
        cls,
        segments: Segments,
        coding: Coding,
        form: SeriesForm,
        constants: np.ndarray,
        labels: np.ndarray,
        rounds: int,
        rng: np.random.Generator,
    ) -> Self:
        """`constants` and `labels` are masks of the rows' columns."""
        coded, harmonics = coding.encode(segments.values), rhythm.choose_harmonics(segments, form)
        stacks = list(_stacks(segments, coding.matrix(coded), harmonics))
        lags = rhythm.choose_lags(rhythm.find_period(stacks, form), stacks)
        field = GaussianField.fit(
            stacks,
            [lag for lag in lags if lag <= max(1, len(segments.times) // ROWS_PER_LAG)],
            form,
            np.flatnonzero(constants[coding.sources]),
            np.flatnonzero(labels[coding.sources]),
            rounds,
            rng,
        )
        sampler, is_fixed = cls(coding, harmonics, field, {}), constants | labels
        if not (drawn := [n for n, x in enumerate(coding.states) if not is_fixed[x.columns].all()]):
            return sampler
        context = sampler._context(segments, coded, Dice.random(len(segments.cohorts), rng))
        chains = {n: sampler._fit_chain(n, coded.levels[:, n], context, rounds, rng) for n in drawn}
        return replace(sampler, chains=chains)

    def perturbed(self, key: np.ndarray) -> Self:
        """With parameters from their approximate posterior."""
        chains = {n: chain.perturbed(noise.keys(key, 1, n)) for n, chain in self.chains.items()}
        return replace(self, field=self.field.perturbed(noise.keys(key, 0)), chains=chains)

    def expect(self, segments: Segments) -> np.ndarray:
        """(n, d) the conditional means of the amounts' scores."""
        return self._scores(segments, self.coding.encode(segments.values), None)

    def draw(self, segments: Segments, dice: Dice) -> Coded:
        coded = self.coding.encode(segments.values)
        if open_states := [n for n in self.chains if (coded.levels[:, n] < 0).any()]:
            context = self._context(segments, coded, dice.of(Use.CONTEXT))
            keys = dice.of(Use.STATES).for_rows(segments.bounds)
            for number in open_states:
                self._draw_state(number, segments, coded, context, keys)
        return coded._replace(scores=self._scores(segments, coded, dice.of(Use.AMOUNTS)))

    def _draw_state(
        self, number: int, segments: Segments, coded: Coded, context: Context, keys: np.ndarray
    ) -> None:
        """In place, and into the context of the states that follow."""
        chain, state, levels = (
            self.chains[number],
            self.coding.states[number],
            coded.levels[:, number],
        )
        gaps = StateGaps.of(levels, context.is_first)
        known, rows = levels[gaps.rows, None], gaps.rows
        possible = state.possible(segments.values[rows])
        possible = np.where(known < 0, possible, known == np.arange(len(state.table)))
        features = context.features(rows, chain.reads, self.coding.parts(number))
        uniform = noise.uniform(keys[rows], number)
        levels[rows] = chain.draw(gaps, features, possible, uniform, self.field.form.is_causal)
        context.values[:, self.coding.spans[number]] = self.coding.indicators(number, levels)

    def _fit_chain(
        self,
        number: int,
        levels: np.ndarray,
        context: Context,
        rounds: int,
        rng: np.random.Generator,
    ) -> Chain:
        shares, own = self.coding.states[number].shares, self.coding.parts(number)
        rows, pairs = choose_pairs(levels, context.is_first, len(shares), rng)
        values = context.values[rows].clip(-FARTHEST, FARTHEST)
        ties = np.square(values.T @ self.coding.indicators(number, pairs[1])).sum(axis=1)
        reads = np.setdiff1d(np.argsort(-ties)[: MOST_READ + len(own)], own)
        return Chain.fit(
            reads, shares, pairs, context.features(rows, reads, own), ITERATIONS * rounds, rng
        )

    def _scores(self, segments: Segments, coded: Coded, dice: Dice | None) -> np.ndarray:
        scores, amounts = coded.scores.copy(), self.coding.amounts
        if np.isnan(scores[:, amounts]).any():
            scores[:, amounts] = self._context(segments, coded, dice).values[:, : len(amounts)]
        return scores

    def _context(self, segments: Segments, coded: Coded, dice: Dice | None) -> Context:
        matrix = self.coding.matrix(coded)
        found = np.empty((2, *matrix.shape), np.float32)
        for stack in _stacks(segments, matrix, self.harmonics):
            own = dice and dice.select(segments.bounds.searchsorted(stack.rows[0].numpy()))
            completed, rows = self.field.complete(stack, own), stack.unfold(stack.rows).numpy()
            found[:, rows] = [stack.unfold(x).numpy() for x in completed]
        clock = rhythm.read_clock(segments.times, self.harmonics).numpy()
        return Context(found[0], found[1], clock, np.isin(np.arange(len(matrix)), segments.bounds))


def _stacks(segments: Segments, matrix: np.ndarray, harmonics: list[float]) -> Iterator[Stack]:
    clock = rhythm.read_clock(segments.times, harmonics)
    return lay_out(segments, torch.from_numpy(matrix).float(), clock)
