package serve

import (
	"bytes"
	"encoding/json"

	"github.com/bvisor/bvisor"
)

// mount is an object, or a string as the command line takes it.
type mount struct {
	spelt  *text
	Source text             `json:"source"`
	Target text             `json:"target"`
	Mode   bvisor.MountMode `json:"mode"`
}

func (m *mount) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &m.spelt)
	}
	type fields mount
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields() // a misspelt mode would make it writable
	return decoder.Decode((*fields)(m))
}

func asMounts(list []mount) (mounts []bvisor.Mount, err error) {
	for _, m := range list {
		parsed := bvisor.Mount{Source: string(m.Source), Target: string(m.Target), Mode: m.Mode}
		if m.spelt != nil {
			if parsed, err = bvisor.ParseMount(string(*m.spelt)); err != nil {
				return nil, err
			}
		}
		mounts = append(mounts, parsed)
	}
	return mounts, nil
}
