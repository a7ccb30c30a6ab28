from filler_dist.methods.filler.model import adopt, load, train

__all__ = ["adopt", "load", "train"]
