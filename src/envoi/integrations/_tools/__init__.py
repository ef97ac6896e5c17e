"""What the tools module and the MCP server share."""
