fusesim completion fish | source
