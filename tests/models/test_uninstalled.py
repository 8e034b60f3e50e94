import shutil
import sys

from support import ROOT, run


def test_models_run_uninstalled_on_numpy_scipy_and_torch(tmp_path):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    script = """
import importlib, pathlib, sys, numpy, scipy.ndimage, scipy.spatial.transform, torch
before = {name.partition('.')[0] for name in sys.modules}
for path in pathlib.Path('models').rglob('[a-z]*.py'):
    importlib.import_module('.'.join(path.with_suffix('').parts))
sys.modules['models.head.template'].shipped_template('cpu')
after = {name.partition('.')[0] for name in sys.modules if name[0] != '_'}
print(after - before - sys.stdlib_module_names)
"""
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout == "{'models'}\n"
