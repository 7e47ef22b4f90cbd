"""Opt-in: name this file, with VECTORDATA_BIN set to the folder of the reference tools."""

import os
import re
import subprocess

import pytest

from asktwice.datasets import open_profiles


@pytest.mark.parametrize("selector", ["SIZE=3K", "or(200,default)", "not(selectivity<0.1)", "profile=2*", "profile=^3"])
def test_the_reference_opens_what_we_build_and_selects_alike(built, selector, tmp_path):
    command = [os.environ["VECTORDATA_BIN"] + "/vectordata", "datasets", "precache", f"{built}:{selector}"]
    run = subprocess.run(command, capture_output=True, text=True, check=True, env={"VECTORDATA_HOME": str(tmp_path)})
    theirs = re.findall(r"planned \S+ (\S+)/base_vectors", run.stdout + run.stderr)
    assert set(theirs) == {one.name for one in open_profiles(f"{built}:{selector}")}
