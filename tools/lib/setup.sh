# shellcheck shell=bash
# Functions that fetch what the tools need, into .tools/ unless it is there already.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TOOLS=${RECSCOPE_TOOLS_DIR:-$ROOT/.tools}
TOOLS=$(realpath -m "${TOOLS/#\~/$HOME}")
BAZEL_VERSION=$(<"$ROOT/.bazelversion")

say() { echo "recscope: $*" >&2; }

die() {
  say "$*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Sets BASE_PYTHON to $RECSCOPE_PYTHON or python3, if recscope can be built for it.
find_python() {
  local base=${RECSCOPE_PYTHON:-python3}
  base=${base/#\~/$HOME}
  have "$base" || die "there is no $base. Set RECSCOPE_PYTHON to Python 3.10 or later."
  "$base" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    die "$base is too old. Set RECSCOPE_PYTHON to Python 3.10 or later."
  "$base" -c 'import os, sys, sysconfig as c; sys.exit(not os.path.exists(c.get_path("include") + "/Python.h"))' ||
    die "$base has no Python.h. On Debian or Ubuntu: apt-get install python3-dev"
  have "${CXX:-c++}" || die "there is no C++ compiler. On Debian or Ubuntu: apt-get install g++"
  BASE_PYTHON=$base
}

# Sets PYTHON to a virtual environment that also sees the packages of
# $RECSCOPE_PYTHON or python3, so their torch is reused and left untouched.
use_python() {
  find_python
  local base=$BASE_PYTHON environment
  environment=$TOOLS/python-$("$base" -c 'import sys; print(sys.prefix, sys.version)' | cksum | cut -d' ' -f1)
  PYTHON=$environment/bin/python
  if [[ ! -e $environment/ready ]]; then
    "$base" -m venv --without-pip "$environment"
    "$base" - >"$("$PYTHON" -c 'import site; print(site.getsitepackages()[0])')/base.pth" <<'PY'
import site
for path in [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages():
    print(f"import site; site.addsitedir({path!a})")
PY
    "$PYTHON" -c 'import pip' 2>/dev/null || "$PYTHON" -m ensurepip >/dev/null ||
      die "$base has no pip. On Debian or Ubuntu: apt-get install python3-venv"
    touch "$environment/ready"
  fi
}

# Installs those of the requirements that $PYTHON does not meet.
need_packages() {
  if ! "$PYTHON" -m pip install --quiet --no-index "$@" >/dev/null 2>&1; then
    say "installing what is missing of: $*"
    "$PYTHON" -m pip install "$@" >&2
  fi
}

# With the libraries that pyproject.toml lists.
need_torch() {
  need_packages 'torch>=2.9' numpy 'setuptools>=70.1' \
    'filelock>=3.12' 'platformdirs>=3' 'prometheus-client>=0.17' 'psutil>=5.9' 'py-spy>=0.4.2' 'wcwidth>=0.3'
}

# With the programs that read pages and traces. viztracer bundles the Perfetto UI.
need_test_tools() {
  need_packages pytest playwright viztracer==0.17.1 pandas plotly pydot PyYAML gevent jsonschema
  need_packages --no-deps HolisticTraceAnalysis==0.5.0 # Or it brings JupyterLab.
  need_speedscope_schema
}

# speedscope itself is only on npm. Ray's wheel has a whole release of it, with the schema.
need_speedscope_schema() {
  export RECSCOPE_SPEEDSCOPE_SCHEMA=$TOOLS/speedscope/file-format-schema.json
  [[ -s $RECSCOPE_SPEEDSCOPE_SCHEMA ]] && return
  "$PYTHON" -m pip download --quiet --no-deps --dest "$TOOLS/speedscope" ray==2.61.0 >&2
  "$PYTHON" - "$TOOLS"/speedscope/ray-*.whl >"$RECSCOPE_SPEEDSCOPE_SCHEMA" <<'PY'
import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
(name,) = (name for name in wheel.namelist() if name.endswith("/file-format-schema.json"))
sys.stdout.buffer.write(wheel.read(name))
PY
  rm "$TOOLS"/speedscope/ray-*.whl
}

# Installs recscope from this checkout, unless neither it nor torch has changed.
need_recscope() {
  local stamp current
  stamp=$(dirname "$PYTHON")/../recscope-built
  current=$(
    cd "$ROOT"
    "$PYTHON" -c 'import importlib.metadata as m; print(m.version("torch"))'
    find . \( -name '.?*' -o -name build -o -name recscope-runs -o -name tests -o -name __pycache__ -o -name '*.egg-info' \
      -o -samefile "$TOOLS" \) -prune -o -type f ! -name '*.md' -print0 | sort -z | xargs -0 cksum
  )
  if [[ ! -e $stamp || $(<"$stamp") != "$current" ]]; then
    say "compiling recscope, which takes a minute or two"
    "$PYTHON" -m pip install --quiet --no-build-isolation --no-deps --force-reinstall "$ROOT" >&2
    echo "$current" >"$stamp"
  fi
}

# conda_install NAME SPEC...: makes $TOOLS/NAME from conda-forge. Fails if there is no client.
conda_install() {
  local prefix=$TOOLS/$1 client
  shift
  [[ -e $prefix/ready && $(<"$prefix/ready") == "$*" ]] && return
  for client in micromamba mamba conda; do
    if have $client; then
      say "installing $* from conda-forge"
      rm -rf "$prefix"
      $client create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 ||
        die "$client could not install $*"
      echo "$*" >"$prefix/ready"
      return
    fi
  done
  return 1
}

# need_python_with_torch PYTHON TORCH: exports RECSCOPE_PYTHON. See tools/test_versions.
need_python_with_torch() {
  local name=python-$1-torch-$2 packages=("python=$1" pip)
  [[ $2 == conda-* ]] && packages+=("pytorch-cpu=${2#conda-}" numpy)
  conda_install "$name" "${packages[@]}" ||
    die "each Python comes from conda-forge. Install micromamba, mamba or conda."
  export RECSCOPE_PYTHON=$TOOLS/$name/bin/python
  case $2 in
  conda-*) ;;
  newest) "$RECSCOPE_PYTHON" -m pip install --quiet --upgrade torch numpy >&2 ;;
  *) "$RECSCOPE_PYTHON" -m pip install --quiet "torch==$2.*" numpy >&2 ;;
  esac
}

# need_bare_python VERSION: sets BARE_PYTHON to one from PATH if that can build an extension, or else
# to one from conda-forge.
need_bare_python() {
  BARE_PYTHON=python$1
  "$BARE_PYTHON" -c 'import os, pip, sysconfig as c; os.stat(c.get_path("include") + "/Python.h")' 2>/dev/null && return
  conda_install "bare-python-$1" "python=$1" pip ||
    die "there is no python$1 with pip and Python.h. Put one on PATH, or install micromamba, mamba or conda."
  BARE_PYTHON=$TOOLS/bare-python-$1/bin/python
}

# Sets BAZEL.
use_bazel() {
  BAZEL=bazel
  if [[ $(cd "$ROOT" && bazel --version 2>/dev/null) != "bazel $BAZEL_VERSION"* ]]; then
    conda_install bazel "bazel=$BAZEL_VERSION" ||
      die "Bazel $BAZEL_VERSION is needed. Put it or Bazelisk (https://bazel.build/install) on PATH" \
        "as bazel, or install micromamba, mamba or conda and this script will fetch it."
    BAZEL=$TOOLS/bazel/bin/bazel
    export PATH=$PATH:$TOOLS/bazel/bin JAVA_HOME=$TOOLS/bazel/lib/jvm
  fi
}

# Whether Bazel must do without its downloads. RECSCOPE_OFFLINE=0 or 1 saves asking.
is_offline() {
  if [[ -z ${RECSCOPE_OFFLINE:-} ]]; then
    RECSCOPE_OFFLINE=0
    (cd "$ROOT" && "$BAZEL" fetch @rules_cc//cc:defs.bzl >/dev/null 2>&1) || RECSCOPE_OFFLINE=1
  fi
  [[ $RECSCOPE_OFFLINE == 1 ]]
}

need_debian_packages() {
  dpkg --status "$@" >/dev/null 2>&1 && return
  if ! have apt-get || ((EUID != 0)); then
    die "some of Debian's packages are needed. Run: sudo apt-get install $*"
  fi
  say "installing $*"
  apt-get update --quiet >&2
  apt-get install --yes --quiet --no-install-recommends "$@" >&2
}

# run_bazel COMMAND ARGUMENT...: in the checkout, against the torch of $PYTHON.
run_bazel() {
  local command=$1 config=()
  shift
  if is_offline; then
    need_debian_packages bazel-rules-cc bazel-skylib libgmock-dev libbenchmark-dev
    config=(--config=offline)
  fi
  (cd "$ROOT" && RECSCOPE_PYTHON=$PYTHON "$BAZEL" "$command" "${config[@]}" "$@")
}

# test_on_emulator PYTHON [ARGUMENT...]: that has recscope, pytest and a CUDA build of torch.
test_on_emulator() {
  local python=$1 tests=$ROOT/tests/gpu
  shift
  PYTHONPATH=$ROOT/tests/support "$python" "$tests/emulator.py" -m pytest -p no:cacheprovider \
    "$tests"/test_{advice,causes,emulated,hardware}.py "$@"
}
