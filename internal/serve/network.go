package serve

import "github.com/bvisor/bvisor"

// network names the fields of more than one word.
type network struct {
	bvisor.Network
	AllowHTTP []string `json:"allow_http"`
	DenyHTTP  []string `json:"deny_http"`
	InstallCA bool     `json:"install_ca"`
}

func (n network) settings() bvisor.Network {
	n.Network.AllowHTTP, n.Network.DenyHTTP, n.Network.InstallCA = n.AllowHTTP, n.DenyHTTP, n.InstallCA
	return n.Network
}

type secret struct {
	bvisor.Secret
	Value text `json:"value"`
}

func asSecrets(list []secret) []bvisor.Secret {
	return convert(list, func(s secret) bvisor.Secret {
		s.Secret.Value = string(s.Value)
		return s.Secret
	})
}

func describeRequest(r bvisor.HTTPRequest) map[string]any {
	return map[string]any{"method": r.Method, "scheme": r.Scheme, "host": r.Host, "port": r.Port, "path": text(r.Path)}
}
