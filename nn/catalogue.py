"""Every built-in class under its name in `nn`. Importing this registers them all."""

from nn import contrib as contrib
from nn import graph
from nn.contrib import *
from nn.contrib.recurrent import *
from nn.criteria import *
from nn.graph import *
from nn.modules.containers import *
from nn.modules.simple import *
from nn.modules.table import *
from nn.modules.transfer import *
from nn.modules.windowed import *
from nn.optim import confusion  # noqa: F401 (it registers its class)
from nn.training import *

nngraph = graph
