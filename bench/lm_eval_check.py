#!/usr/bin/env python3
"""Starts tools/lm_eval_check.py, which checks the server with lm-evaluation-harness."""

import sys

import tools_path

from tools.lm_eval_check import main

sys.exit(main())
