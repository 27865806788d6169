"""Two points of comparison that make sense only in an evaluation."""

from dataclasses import dataclass

from lc_topksd.arrays import Floats
from lc_topksd.methods import Shortlist, TopK
from lc_topksd.methods.mdl import MDL


@dataclass(frozen=True)
class Knn(TopK):
    """TopK's examples. Their majority label is the answer, and no LM is asked."""

    name = "knn"
    needs = ("labels", "vectors")


class Oracle(MDL):
    """Keeps the first of MDL's subsets under which the model is right: a bound on any way to rank them."""

    name = "oracle"
    needs = ("labels", "lm", "true label")

    def _select_subset(self, shortlist: Shortlist, distributions: Floats) -> int:
        gold = shortlist.query.fields[shortlist.label_key]
        answers = [shortlist.labels[index] for index in distributions.argmax(axis=1)]
        return answers.index(gold) if gold in answers else 0
