"""Reduce a picture to 256 colours in place, for `make pictures`."""

import sys

from PIL import Image

path = sys.argv[1]
Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(
    path, optimize=True
)
