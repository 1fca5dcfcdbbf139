"""Matrix products and convolutions on a CPU.

No code here holds a shape. One driver, shared by every contraction, cuts the result into blocks
and turns dimensions into tables of addresses. The routines that it calls read those tables, so the
same few serve any layout, and a convolution needs no copy of its input:

    for each block of the result (one task):
        for each block of the depth:
            pack either operand, if that pays            packing.py
            for each strip of rows:
                multiply, keeping a tile in registers    tiles.py
                after the last block, run the epilogue   epilogue.py

`schedule.py` makes the choices, and `launch.py` writes them down for `driver.py`. Before that,
`bunching.py` may shorten the depth of a product of bf16 or bytes.
"""
