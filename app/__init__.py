"""The Streamlit app: layout and state only. An installed copy lies at pkm_explore/app, hence the relative imports."""
