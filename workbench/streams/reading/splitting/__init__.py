"""From bytes to cells of text: decoding, cutting into blocks, and splitting records."""
