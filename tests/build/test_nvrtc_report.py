"""Reading the registers and LDS of a kernel from what ptxas prints."""

from cktune.build.nvrtc import _read_usage
from cktune.core.plan import Usage

REPORT = """ptxas info    : Compiling entry function 'plain' for 'sm_90a'
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 24 registers, used 0 barriers
ptxas info    : Compiling entry function 'heavy' for 'sm_90a'
    48 bytes stack frame, 48 bytes spill stores, 48 bytes spill loads
ptxas info    : Used 255 registers, used 1 barriers, 512 bytes smem
ptxas info    : Compiling entry function 'reworded' for 'sm_90a'
ptxas info    : Registers: 32
"""


def test_a_report_that_is_not_understood_gives_no_figures_rather_than_zeros():
    assert _read_usage(REPORT) == {"plain": Usage(24, 0, 0), "heavy": Usage(255, 512, 48)}
