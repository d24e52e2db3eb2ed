"""The compiled inner loops. Every module here imports Numba, except `layout`.

Every kernel keeps these rules:

- It calls only kernels of this folder, because the cache does not notice edits to any other file.
- What it calls is inlined. A call would go to whichever copy of the callee was loaded first, and
  copies can round differently, so the bits would depend on the state of the cache.
- Data arrive read-only and C-ordered, and the loss as an integer, so that each kernel is compiled
  only once. For the same reason, the weights of unweighted rows are an empty array.
- Inner loops work on `vectors`, or run over `range(len(view))` or unsigned indices. An index that
  may be negative costs a check for wraparound, which stops the loop from being vectorised.
- It releases the GIL, and knows nothing of threads.
"""
