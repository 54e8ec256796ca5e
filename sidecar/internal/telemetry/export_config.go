package telemetry

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
)

// The sidecar reads OpenTelemetry's variables itself, so that it can refuse to start with a malformed one.
// The library would skip the bad item, and print it although it may be a secret.

const tracesPath = "/v1/traces"

// tracesURL returns where a collector takes spans. Its error does not quote the endpoint, which may hold a password.
func tracesURL(endpoint string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(endpoint))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("the OTLP endpoint is not an http or https URL, such as http://127.0.0.1:4318")
	}
	u.Path = strings.TrimSuffix(u.Path, "/")
	if !strings.HasSuffix(u.Path, tracesPath) {
		u.Path += tracesPath
	}
	return u, nil
}

// headersFromEnv merges the two variables of headers. The one for traces wins.
func headersFromEnv() (map[string]string, error) {
	headers := map[string]string{}
	for _, variable := range []string{"OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"} {
		pairs, err := pairsFromEnv(variable)
		if err != nil {
			return nil, err
		}
		for name, value := range pairs {
			headers[http.CanonicalHeaderKey(name)] = value
		}
	}
	return headers, nil
}

func resourceFromEnv() (*resource.Resource, error) {
	pairs, err := pairsFromEnv("OTEL_RESOURCE_ATTRIBUTES")
	if err != nil {
		return nil, err
	}
	service := strings.ToValidUTF8(os.Getenv("OTEL_SERVICE_NAME"), "?")
	pairs["service.name"] = cmp.Or(service, pairs["service.name"], "stepkeep")
	var attributes []attribute.KeyValue
	for key, value := range pairs {
		attributes = append(attributes, text(key, value))
	}
	return resource.NewSchemaless(attributes...), nil
}

// pairsFromEnv reads a variable of the form a=1,b=2. Its error quotes nothing, since values are often secret.
func pairsFromEnv(variable string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, pair := range strings.Split(os.Getenv(variable), ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		name, escaped, found := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if !found || err != nil || !isValidName(name) || !isValidValue(value) {
			return nil, fmt.Errorf("item %d of $%s is not name=value; separate items with commas, "+
				"and write a comma in a value as %%2C and a percent sign as %%25", i+1, variable)
		}
		pairs[name] = value
	}
	return pairs, nil
}

func isValidName(name string) bool {
	forbidden := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),:;<>?@[\]{}`, r) }
	return name != "" && !strings.ContainsFunc(name, forbidden)
}

func isValidValue(value string) bool {
	return utf8.ValidString(value) && !strings.ContainsFunc(value, unicode.IsControl)
}
