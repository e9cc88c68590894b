"""Read the log files of a stack's services."""


def list_logged_bugs(stack):
    """Return a message for each log line in which a service reports a bug."""
    messages = []
    for log_path in (stack.home.path / "logs").glob("*.log"):
        for line in log_path.read_text(errors="replace").splitlines():
            if '"event": "bug"' in line:
                messages.append(f"bug in a service: {line}")
    return messages
