#!/usr/bin/env python3
"""Starts tools/models/make_model.py, which writes a model with random weights."""

import tools_path

from tools.models.make_model import main

main()
