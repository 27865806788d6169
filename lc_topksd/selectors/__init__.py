"""The LangChain example selectors."""
