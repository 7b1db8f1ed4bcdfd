#!/bin/sh
# Installs Ollama, llama.cpp and SmolLM3 3B into one folder. Run again, it keeps what is there.
# It needs micromamba, Python, and 14 GB of disk for a few minutes, of which it keeps 3.
set -eu
[ $# -eq 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"

[ -x ollama/bin/ollama ] || micromamba create -y -q -p "$PWD/ollama" -c conda-forge 'ollama=*=cpu*'
[ -x llamacpp/bin/llama-server ] || micromamba create -y -q -p "$PWD/llamacpp" -c conda-forge 'llama.cpp=*=cpu*'
[ -e smollm3.gguf ] && exit 0

python3 -m venv venv
venv/bin/pip -q install huggingface_hub gguf
venv/bin/hf download HuggingFaceTB/SmolLM3-3B --local-dir weights --quiet
venv/bin/python "$here/convert.py" weights unquantized.gguf
llamacpp/bin/llama-quantize unquantized.gguf unfinished.gguf Q4_0 > quantize.log 2>&1
mv unfinished.gguf smollm3.gguf
rm -r weights unquantized.gguf
