// Package environ decides which of the caller's variables guests get by default.
package environ

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

var basic = strings.Fields(`PATH HOME USER LOGNAME SHELL LANG LANGUAGE TZ TERM COLORTERM NO_COLOR SSL_CERT_FILE SSL_CERT_DIR`)

// toolchain is in the order of the table in docs/security.md. Proxies and mirrors are not here, since a
// token can be any part of their URLs.
var toolchain = strings.Fields(`
	NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO GIT_SSL_CAPATH CARGO_HTTP_CAINFO AWS_CA_BUNDLE
	NIX_SSL_CERT_FILE DENO_CERT
	CC CXX CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH CUDA_HOME CUDA_PATH
	CFLAGS CXXFLAGS CPPFLAGS LDFLAGS
	GOROOT GOPATH GOBIN GOCACHE GOMODCACHE GOTOOLCHAIN GOFLAGS GOPRIVATE GONOPROXY GONOSUMDB CGO_ENABLED
	JAVA_HOME JDK_HOME CLASSPATH MAVEN_HOME M2_HOME GRADLE_HOME GRADLE_USER_HOME SDKMAN_DIR ANDROID_HOME ANDROID_SDK_ROOT ANDROID_NDK_HOME
	NODE_PATH NVM_DIR NVM_BIN VOLTA_HOME PNPM_HOME COREPACK_HOME BUN_INSTALL DENO_DIR PLAYWRIGHT_BROWSERS_PATH
	PYTHONPATH PYTHONHOME PYTHONUSERBASE VIRTUAL_ENV CONDA_PREFIX CONDA_DEFAULT_ENV CONDA_EXE MAMBA_ROOT_PREFIX PYENV_ROOT PYENV_VERSION
	PIPX_HOME UV_PYTHON_INSTALL_DIR
	GEM_HOME GEM_PATH BUNDLE_PATH RUBYLIB RBENV_ROOT RBENV_VERSION
	RUSTUP_HOME RUSTUP_TOOLCHAIN CARGO_HOME CARGO_TARGET_DIR
	DOTNET_ROOT PERL5LIB R_HOME R_LIBS R_LIBS_USER JULIA_DEPOT_PATH ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR LOCALE_ARCHIVE
`)

// Basic reports whether a variable is one that guests always get.
func Basic(name string) bool { return slices.Contains(basic, name) || strings.HasPrefix(name, "LC_") }

// NamesFiles reports whether a basic variable names the host's programs or certificates, which another root lacks.
func NamesFiles(name string) bool {
	return name == "PATH" || name == "SHELL" || strings.HasPrefix(name, "SSL_CERT_")
}

// Toolchain reports whether a variable locates a toolchain or certificates.
func Toolchain(name string) bool { return slices.Contains(toolchain, name) }

// credentials is compiled when first needed, so that it slows no other start.
var credentials = sync.OnceValue(func() *regexp.Regexp {
	const word = `(?i:pass|pwd|secret|token|key|auth|credential)`
	return regexp.MustCompile(strings.Join([]string{
		`://\S*[@?]`,                       // a URL with a user or a query
		`(^|[\s=,])[^\s/:]+:[^\s/]+@`,      // user:password@host
		word + `[\w.-]*=`,                  // a value with a telling name
		`(^|\s)--?[\w-]*` + word + `\w*\s`, // the same, as two words
		`(?i:authorization:|bearer\s)|-----BEGIN`,
		`\b(gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|hf_|npm_|pypi-|AKIA|ASIA|AIza|eyJ)[\w-]{16}`,
		// Text that is compiled into a program may be anything.
		`-X[\s=]\S+=`, `(^|[\s,='"])-D[\s'"]*[\w.]+=(\d{0,9}[^\d\s]|\d{10})`,
	}, "|"))
})

// MayHoldCredentials reports whether the value of a toolchain's variable looks as if it has a secret in it.
func MayHoldCredentials(value string) bool {
	// Most values are plain paths, whose names may be anything.
	if strings.HasPrefix(value, "/") && !strings.ContainsAny(value, "=@? \t\n") && len(Paths(value)) > strings.Count(value, ":") {
		return false
	}
	return credentials().MatchString(value)
}

// Paths returns the absolute paths of a value that is a path or a list of them.
func Paths(value string) []string {
	return slices.DeleteFunc(strings.Split(value, ":"), func(path string) bool { return !strings.HasPrefix(path, "/") })
}
