"""The works that a methods paragraph may cite. Text between asterisks is set in italics."""

import re

_JEAB = "*Journal of the Experimental Analysis of Behavior*"
_ECP = "*Experimental and Clinical Psychopharmacology*"
_WORKS = {
    ("Bell and McCaffrey", 2002): "Bell, R. M., & McCaffrey, D. F. (2002). Bias reduction in "
    "standard errors for linear regression with multi-stage samples. *Survey Methodology*, 28(2), "
    "169-181.",
    ("Gilroy et al.", 2021): "Gilroy, S. P., Kaplan, B. A., Schwartz, L. P., Reed, D. D., & Hursh, "
    f"S. R. (2021). A zero-bounded model of operant demand. {_JEAB}, 115(3), 729-746.",
    ("Hursh et al.", 1988): "Hursh, S. R., Raslear, T. G., Shurtleff, D., Bauman, R., & Simmons, "
    f"L. (1988). A cost-benefit analysis of demand for food. {_JEAB}, 50(3), 419-440.",
    ("Hursh and Roma", 2013): "Hursh, S. R., & Roma, P. G. (2013). Behavioral economics and "
    f"empirical public policy. {_JEAB}, 99(1), 98-124.",
    ("Hursh and Silberberg", 2008): "Hursh, S. R., & Silberberg, A. (2008). Economic demand and "
    "essential value. *Psychological Review*, 115(1), 186-198.",
    ("Koffarnus et al.", 2015): "Koffarnus, M. N., Franck, C. T., Stein, J. S., & Bickel, W. K. "
    "(2015). A modified exponential behavioral economic demand model to better describe "
    f"consumption data. {_ECP}, 23(6), 504-512.",
    ("Liao et al.", 2013): "Liao, W., Luo, X., Le, C. T., Chu, H., Epstein, L. H., Yu, J., "
    "Ahluwalia, J. S., & Thomas, J. L. (2013). Analysis of cigarette purchase task instrument data "
    f"with a left-censored mixed effects model. {_ECP}, 21(2), 124-132.",
    ("Seabold and Perktold", 2010): "Seabold, S., & Perktold, J. (2010). Statsmodels: Econometric "
    "and statistical modeling with Python. *Proceedings of the 9th Python in Science Conference*, "
    "92-96.",
    ("Train", 2009): "Train, K. E. (2009). *Discrete choice methods with simulation* (2nd ed.). "
    "Cambridge University Press.",
    ("Zhao et al.", 2016): "Zhao, T., Luo, X., Chu, H., Le, C. T., Epstein, L. H., & Thomas, J. L. "
    f"(2016). A two-part mixed effects model for cigarette purchase task data. {_JEAB}, 106, "
    "242-253.",
}


def cited_in(text: str) -> list[str]:
    """The references for the works that a text cites, in alphabetical order."""
    return [
        reference
        for (authors, year), reference in _WORKS.items()
        if re.search(rf"{re.escape(authors)}(, | \(){year}", text)
    ]
