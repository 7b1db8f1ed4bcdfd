#!/bin/sh
# Installs Ollama, llama.cpp and a small model into one folder. Needs micromamba, Python and 12 GB of disk.
# Run again, it keeps what is there and imports the Modelfile anew.
set -eu
[ $# -eq 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"

[ -x ollama/bin/ollama ] || micromamba create -y -q -p "$PWD/ollama" -c conda-forge 'ollama=*=cpu*'
[ -x llamacpp/bin/llama-server ] || micromamba create -y -q -p "$PWD/llamacpp" -c conda-forge 'llama.cpp=*=cpu*'
[ -x venv/bin/hf ] || { python3 -m venv venv && venv/bin/pip -q install huggingface_hub; }
venv/bin/hf download HuggingFaceTB/SmolLM2-1.7B-Instruct --local-dir weights \
    config.json generation_config.json model.safetensors \
    tokenizer.json tokenizer_config.json special_tokens_map.json vocab.json merges.txt

cp "$here/Modelfile" .
python3 "$here/run.py" import .
