package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/internal/network/egress"
	"github.com/bvisor/bvisor/internal/network/policy"
)

// defineHTTPFlags adds to the network's flags. It returns what reads the secrets.
func defineHTTPFlags(flags *pflag.FlagSet, network *bvisor.Network) func() ([]bvisor.Secret, error) {
	given := flags.StringArray("secret", nil,
		"as `NAME@HOST[,HOST...]`: let requests to those hosts use the variable NAME, whose value the command never sees; "+
			"add ,header=NAME or ,query=NAME to say where it goes")
	flags.StringArrayVar(&network.AllowHTTP, "allow-http", nil, "let a host accept only the requests that match a `RULE`: '[METHOD] HOST[:PORT]/PATH', with *")
	flags.StringArrayVar(&network.DenyHTTP, "deny-http", nil, "refuse the requests that match `RULE`")
	flags.StringVar(&network.Proxy, "proxy", "", "connect through the HTTP proxy at `URL`; env takes it from HTTPS_PROXY and HTTP_PROXY")
	completeWith(flags, "proxy", bvisor.ProxyFromEnvironment)
	return func() (secrets []bvisor.Secret, err error) {
		for _, text := range *given {
			secret, err := parseSecret(text)
			if err != nil {
				return nil, fmt.Errorf("--secret: %w", err)
			}
			secrets = append(secrets, secret)
		}
		return secrets, nil
	}
}

// parseSecret never quotes what may be a value, typed by mistake.
func parseSecret(text string) (bvisor.Secret, error) {
	name, places, hasHost := strings.Cut(text, "@")
	value, isSet := os.LookupEnv(name)
	isValue := !isSet && slices.ContainsFunc(os.Environ(), func(entry string) bool { return strings.HasSuffix(entry, "="+name) })
	secret := bvisor.Secret{Name: name, Value: value}
	switch {
	case !egress.IsVariableName(name) || isValue || !hasHost && !isSet:
		return secret, errors.New("write NAME@HOST, with the name of a variable and no $; the value is never given on the command line")
	case !hasHost:
		return secret, fmt.Errorf("say where %[1]s may go, as in %[1]s@api.example.com", name)
	case !isSet:
		return secret, fmt.Errorf("the variable %s is not set; export it", name)
	}
	for _, place := range policy.SplitList([]string{places}) {
		if header, ok := strings.CutPrefix(place, "header="); ok {
			secret.Headers = append(secret.Headers, header)
		} else if parameter, ok := strings.CutPrefix(place, "query="); ok {
			secret.Query = append(secret.Query, parameter)
		} else if strings.Contains(place, "=") {
			return secret, fmt.Errorf("%s: only hosts, header=NAME and query=NAME can follow the @", name)
		} else {
			secret.Hosts = append(secret.Hosts, place)
		}
	}
	return secret, nil
}

func httpRemedy(d bvisor.Denial) string {
	if rule, denied := strings.CutPrefix(d.Rule, "deny "); denied {
		return "allow it by dropping --deny-http " + shellWord(rule)
	}
	switch {
	case d.Rule == policy.ReasonNoHTTPRule:
		return "allow it with --allow-http " + shellWord(d.Target)
	case d.Rule == egress.ReasonNotHTTP:
		return "give the rule a port, so that it leaves this one alone"
	case strings.Contains(d.Rule, "unknown authority"):
		return "if the server's CA is to be trusted, name its file in SSL_CERT_FILE"
	}
	return "no flag allows it"
}

// explainProxy says why connections failed. One hint about an unused proxy is enough.
func explainProxy(denials []bvisor.Denial) {
	for _, d := range denials[:min(len(denials), maxExplained)] {
		if variable, unused := strings.CutSuffix(d.Rule, egress.ReasonUnusedProxy); unused {
			notef("could not reach %q; %s is set, and --proxy env would use it", d.Target, variable)
			return
		}
		notef("could not reach %q: %s", d.Target, d.Rule)
	}
}
