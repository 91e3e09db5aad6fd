"""Tells, from outside a thread, whether it is in a compiler that a user's Python has called."""

import re
import sys
import traceback

from ...kernels.python.loader import FOLDER_PREFIX

_COMPILERS = re.compile(
    r"importlib\._bootstrap|/triton/(compiler/|runtime/build)|/cupy/cuda/compiler|/torch/utils/cpp_extension"
    r"|/torch/_dynamo/convert_frame|/torch/_inductor/(compile_fx|async_compile|codecache)"
)


def is_compiling(thread_id: int) -> bool:
    """Whether the thread is compiling or importing, and not in the user's own code beneath those."""
    innermost = sys._current_frames().get(thread_id)
    for frame, _ in traceback.walk_stack(innermost) if innermost else ():
        if FOLDER_PREFIX in frame.f_code.co_filename:
            return False
        if _COMPILERS.search(frame.f_code.co_filename):
            return True
    return False
