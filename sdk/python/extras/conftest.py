from isolation import require_isolation

require_isolation()
