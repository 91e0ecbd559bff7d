"""For `streamlit run app/main.py`. Name any models of your own after it. The settings are in .streamlit/config.toml."""

import sys

import streamlit as st

from pkm_explore.errors import UserError
from pkm_explore.launch import app_server

server = app_server()
server.spare_memory()
try:
    server.CATALOG.offer(sys.argv[1:] or server.CATALOG.names[:1])
except UserError as error:
    sys.exit(f"Error: {error}")
app = st.App(server.page, routes=server.ROUTES, middleware=server.MIDDLEWARE)  # Streamlit looks for such a line
