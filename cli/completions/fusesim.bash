eval "$(fusesim completion bash)"
