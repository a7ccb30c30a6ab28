"""The tree in which results merge is the same, however they come."""

from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from filler_dist.blocks.partials import Node, Partials


@dataclass(frozen=True)
class Bracketed:
    text: str

    def merge(self, other):
        return Bracketed(f"({self.text} {other.text})")


def of(numbers):
    held = Partials()
    for number in numbers:
        held.add(number, Bracketed(str(number)))
    return held


def test_pairs_merge_and_what_is_left_joins_from_the_start():
    assert of(range(7)).close().text == "((((0 1) (2 3)) (4 5)) 6)"


@given(st.integers(1, 70).flatmap(lambda n: st.permutations(range(n))), st.randoms())
def test_neither_the_order_nor_the_tasks_nor_a_resume_changes_the_tree(order, dice):
    held, left = Partials(), list(order)
    while left:
        size = dice.randint(1, 9)
        held.update(of(left[:size]))
        del left[:size]
        held = Partials([*held])
        assert [number for number, _ in held.lacking(order)] == sorted(left)
        assert held.first_gap()[0] == min(left, default=len(order))
    assert held.close() == of(range(len(order))).close()


def test_few_results_wait_for_a_late_block():
    assert len([*of(range(1, 1024))]) == 10


def test_an_earlier_releases_total_of_any_length_comes_first():
    held = Partials([Node(range(3), Bracketed("old"))])
    held.update(of([5, 3, 4]))
    assert held.close().text == "((old 3) (4 5))"
