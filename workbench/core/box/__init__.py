"""The box contract: ports, parameters, roles and views."""
