"""The manual's script for several hosts, with stand-ins for Slurm's commands and for JAX's coordinator."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs/sweeps.md").read_text()
(SCRIPT,) = (each for each in re.findall(r"```sh\n(.*?)```", MANUAL, re.S) if "srun" in each)
SLURM = """
scontrol() { [ "$*" = "show hostnames node[07-08]" ] && printf 'node07\\nnode08\\n'; }
srun() { "$PYTHON" "${@:2}"; }
"""
JAX = """
class distributed:
    def initialize(coordinator_address=None, coordinator_bind_address=None):
        print(coordinator_address, coordinator_bind_address)
        raise SystemExit
"""


@pytest.mark.skipif(sys.platform == "win32", reason="the script is for bash")
def test_the_coordinator_listens_only_where_the_others_look_for_it(tmp_path):
    (tmp_path / "jax.py").write_text(JAX)
    job = {"PYTHON": sys.executable, "PATH": os.defpath, "SLURM_JOB_ID": "4101", "SLURM_JOB_NODELIST": "node[07-08]"}
    printed = subprocess.check_output(["bash", "-c", SLURM + SCRIPT], cwd=tmp_path, env=job, text=True)
    assert printed.split() == ["node07:61445", "node07:61445"]
