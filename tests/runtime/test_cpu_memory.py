import json
import os
import subprocess
import sys

PROGRAM = """
import importlib, json, os, pkgutil, sys

set_by_us = []

def note(event, arguments):
    if event == "os.putenv":
        frame = sys._getframe(1)
        while frame.f_globals["__name__"] in ("os", "collections.abc"):
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("tunefork"):
            set_by_us.append(os.fsdecode(arguments[0]))

sys.addaudithook(note)
import tunefork

for module in pkgutil.walk_packages(tunefork.__path__, "tunefork."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
on_import = set_by_us.copy()
sys.modules["tunefork.runtime.devices"].choose_compute("cpu", "fp32")
print(json.dumps([on_import, set_by_us, os.environ["LRU_CACHE_CAPACITY"]]))
"""


def test_importing_sets_no_variable_and_a_job_sets_only_those_that_the_user_has_not():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_CACHE_CAPACITY")}
    environment["LRU_CACHE_CAPACITY"] = "7"
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, stdout=subprocess.PIPE, check=True)
    assert json.loads(done.stdout) == [[], ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"], "7"]
