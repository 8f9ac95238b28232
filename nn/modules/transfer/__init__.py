"""Transfer functions."""

from nn.modules.transfer.clipping import *
from nn.modules.transfer.elementwise import *
from nn.modules.transfer.maths import *
from nn.modules.transfer.softmax import *
