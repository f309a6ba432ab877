"""The printed names of a fit's parameters and terms."""

import re

from smdemand.core.components import Part
from smdemand.core.parameters import Parameter
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.results import MixedResults
from smdemand.report.labels import SYMBOLS, Terms, subject_noun, substituted, words

_SHORT = {
    "zeros": "log-odds of a zero",
    "nonbuyers": "log-odds of never buying",
    "sigma": "ln residual SD",
    "log_breakpoint": "ln breakpoint",
}
_OTHERS = {
    "sigma": "residual SD",
    "zeros_log_price": "log-odds of a zero: ln price",
    "inverse_k": "1 / k",
    "inverse_slope": "1 / slope of the hurdle",
}


class Names:
    """What a paper calls each part, parameter and group of one fit."""

    def __init__(self, res: MixedResults, subject: str | None = None) -> None:
        self.spec = spec = res.model.spec
        self.layout = res.model.layout
        random = [term.design for block in spec.blocks for term in block.terms]
        self.fixed = Terms(spec.designs.values())
        self.terms = Terms([*spec.designs.values(), *random])
        series = spec.options.columns["series"]
        self.id = (spec.blocks[0].groups if spec.blocks else series or [""])[0]
        """The column that identifies the subjects, if there is one."""
        if not isinstance(subject, str | None):
            raise TypeError(f"subject must be a noun, such as 'monkey', not {subject!r:.60}.")
        self.subject = subject or subject_noun(self.id)

    def group(self, column: str) -> str:
        """What one value of a grouping column is."""
        return self.subject if column == self.id else words(column)

    def of_parameters(self, parameters: list[Parameter]) -> list[str]:
        """The labels of these parameters, which may be derived ones."""
        known = self._of_layout(self.layout)
        if any(parameter.name not in known for parameter in parameters):
            known = self._of_layout(self.layout.at(self.spec.shapes)) | known
        alpha, star = SYMBOLS["alpha"], SYMBOLS["alpha_star"]
        return [
            known[p.name.replace("_star", "", 1)].replace(alpha, star, 1)
            if p.role == "starred"
            else known.get(p.name) or _OTHERS.get(p.name, words(p.name))
            for p in parameters
        ]

    @property
    def in_text(self) -> dict[str, str]:
        """The names in the package's sentences, with what to print for them."""
        names = self._of_layout(self.layout)
        for part, design in self.spec.designs.items():
            own = self.layout.renamed.get(part, self.spec.parts[part])
            names |= {f"{own.name}_{t}": self._coefficient(own, t) for t in design.terms}
        return SYMBOLS | names | {"nonbuyers": "never buying"}

    def _of_layout(self, layout: MixedLayout) -> dict[str, str]:
        parts = self.spec.parts | layout.renamed
        names = {
            p.name: self._coefficient(parts[p.parts[0]], p.column)
            if p.column
            else _OTHERS.get(p.name) or SYMBOLS.get(p.name) or words(p.name)
            for p in layout.all_parameters
        }
        for block, covariance in zip(self.spec.blocks, layout.covariances, strict=True):
            effects = [
                _predictor(parts[term.part]) + f" ({self.terms(label[1:])})" * bool(label)
                for term in block.terms
                for label in term.labels
            ]
            pairs = zip(*covariance.pairs, strict=True)
            labels = [f"SD of {effect}" for effect in effects]
            labels += [f"correlation of {effects[i]} and {effects[j]}" for i, j in pairs]
            nested = len({tuple(each.groups) for each in self.spec.blocks}) > 1
            where = f", by {self.group(block.groups[-1])}" * nested
            both = zip(covariance.parameters(), labels, strict=True)
            names |= {parameter.name: label + where for parameter, label in both}
        return names

    def _coefficient(self, part: Part, column: str) -> str:
        what = "intercept" if column == "Intercept" else self.terms(column)
        return f"{_predictor(part)}: {what}"


def _predictor(part: Part) -> str:
    return _SHORT.get(part.name) or substituted(re.sub("^the ", "", part.predictor_label), SYMBOLS)
