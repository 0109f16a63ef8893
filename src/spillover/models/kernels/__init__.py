"""Ways to run one convolution or matrix product."""
