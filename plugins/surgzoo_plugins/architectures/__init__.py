"""One module per paper, with its encoder, decoder, blocks, head, loss and converter."""
