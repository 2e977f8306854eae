"""Neural networks as pure functions over pytrees. The functions follow `torch.nn.functional`."""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.nn import initializers as initializers
from fandhe.nn.layer import *
from fandhe.nn.layers.basic import *
from fandhe.nn.layers.convolutional import *
from fandhe.nn.layers.normalization import *
from fandhe.nn.layers.recurrent import *
from fandhe.nn.layers.transformer import *
from fandhe.nn.loss.classification import *
from fandhe.nn.loss.ctc import *
from fandhe.nn.loss.elementwise import *
from fandhe.nn.loss.metric_learning import *
from fandhe.nn.ops.activations import *
from fandhe.nn.ops.attention import *
from fandhe.nn.ops.convolution import *
from fandhe.nn.ops.dropout import *
from fandhe.nn.ops.embedding import *
from fandhe.nn.ops.interpolation import *
from fandhe.nn.ops.linear import *
from fandhe.nn.ops.normalization import *
from fandhe.nn.ops.pooling import *
from fandhe.nn.ops.rearrange import *
from fandhe.nn.ops.rnn_cells import *
from fandhe.nn.ops.rotary import *
from fandhe.nn.training import *

_namespaces.export_names(__name__)
_namespaces.export_operations(__name__)
