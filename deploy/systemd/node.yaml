# Any option of `plimsoll serve --help`. Try them with: plimsoll plan --config /etc/plimsoll/node.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
host: 127.0.0.1
