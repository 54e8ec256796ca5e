package webhook

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

const (
	secretPrefix  = "whsec_"
	minSecretSize = 24
)

// A signer signs with each of its keys. While a key is being rotated it has two, and a
// receiver that knows either of them accepts the notification.
type signer []*standardwebhooks.Webhook

// newSigner reads one secret or several. The prefix starts each, and is optional for the first.
// A line break alone does not start one, because openssl wraps a long secret over two lines.
func newSigner(secrets string) (signer, error) {
	secrets = strings.TrimPrefix(strings.TrimSpace(secrets), secretPrefix)
	var s signer
	for secret := range strings.SplitSeq(secrets, secretPrefix) {
		key, err := base64.StdEncoding.DecodeString(strings.Trim(secret, ", \t\r\n"))
		if err != nil || len(key) < minSecretSize {
			return nil, fmt.Errorf("the webhook needs a secret of at least %d bytes in base64, and each further one must start with %s; "+
				"make one with: echo whsec_$(openssl rand -base64 32)", minSecretSize, secretPrefix)
		}
		keyed, err := standardwebhooks.NewWebhookRaw(key)
		if err != nil {
			return nil, err
		}
		s = append(s, keyed)
	}
	return s, nil
}

// sign returns the value of the webhook-signature header.
func (s signer) sign(id string, now time.Time, body []byte) (string, error) {
	var signatures []string
	for _, keyed := range s {
		signature, err := keyed.Sign(id, now, body)
		if err != nil {
			return "", err
		}
		signatures = append(signatures, signature)
	}
	return strings.Join(signatures, " "), nil
}
