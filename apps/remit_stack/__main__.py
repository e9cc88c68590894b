"""Runs the supervisor of a local stack, given its configuration as JSON. `Stack.up` starts this."""

import logging
import sys

from remit_stack.config import StackConfig
from remit_stack.supervisor import Supervisor

logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
Supervisor(StackConfig.model_validate_json(sys.argv[1])).run()
