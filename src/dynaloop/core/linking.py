"""Compiling a function only as far as the kernels that inline it need.

Numba optimises every function and makes machine code for it, so a function six calls deep is
compiled seven times. Only the last is ever run.
"""

from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

NEWEST_TRIED = (0, 68)  # this reaches into Numba, so a newer one compiles the slow, usual way


class _Unoptimised(JITCodeLibrary):
    codegen = SimpleNamespace(set_env=lambda name, environment: None)  # there is no code to set up

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _ForLinking(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _Unoptimised(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


PIPELINE = _ForLinking if numba.version_info.short <= NEWEST_TRIED else Compiler
