"""Imported by the fork server, so that its children start with the libraries and kernels loaded."""

import gc
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import streamhmm.cli.app
import streamhmm.cli.commands.run  # noqa: F401
import tests.support.processes  # noqa: F401
from streamhmm.engine.engine import Engine
from streamhmm.engine.spec.pipeline import EngineSpec
from tests.support.configs import make_config

Engine(EngineSpec.model_validate(make_config())).warm_up()
gc.freeze()
