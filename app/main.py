"""For `streamlit run app/main.py`. Name any models of your own after it. The settings are in .streamlit/config.toml."""

import gc
import sys

import streamlit as st

from pkm_explore.errors import UserError
from pkm_explore.launch import app_server

gc.disable()  # until the models are ready, as in cli/serving.py
server = app_server()
try:
    server.offer(sys.argv[1:], owns_the_process=True)
except UserError as error:
    sys.exit(f"Error: {error}")
app = st.App(server.page, routes=server.ROUTES, middleware=server.MIDDLEWARE)  # Streamlit looks for such a line
