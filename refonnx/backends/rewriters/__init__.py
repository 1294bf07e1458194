"""An optimiser as a backend: `pass:module:function`, a function from model to model.

A worker calls the function, since it may crash or hang. The caller runs the result on the oracle.
"""
