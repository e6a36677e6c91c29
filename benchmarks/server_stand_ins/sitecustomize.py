"""With this folder on PYTHONPATH, the servers' MoE runs on an NVIDIA GPU without their large extensions.

vLLM then needs only its `_moe_C` extension, and SGLang no `sgl_kernel`. A figure measured so must say so.
"""

import importlib.util
import sys
from pathlib import Path


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "vllm._C_stable_libtorch":
            return None
        return importlib.util.spec_from_file_location(name, Path(__file__).with_name("vllm_operators.py"))


# It comes last, so that the real extension is used where there is one.
sys.meta_path.append(Finder)
