"""What a served model needs: its export, and records made from requests."""
