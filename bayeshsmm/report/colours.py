"""The colour of each state, the same in every plot and view."""

import colorsys

# Okabe and Ito's colours, which colour-blind readers can tell apart, with darker yellow and purple
# for their yellow and black: black is kept for data.
_FIRST = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b4fb5", "#a89a1e")
_GOLDEN_TURN = (5**0.5 - 1) / 2


def state_colours(count: int) -> list[str]:
    """The colours of the first `count` states. A state's colour depends only on its position."""
    later = (
        colorsys.hls_to_rgb(k * _GOLDEN_TURN % 1, 0.35 + 0.12 * (k % 3), 0.55)
        for k in range(len(_FIRST), count)
    )
    return [*_FIRST[:count], *("#" + bytes(round(255 * c) for c in rgb).hex() for rgb in later)]
