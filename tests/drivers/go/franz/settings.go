package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shardlog/drivers/lines"
)

// configured is added to the options of every client.
var configured []kgo.Opt

// configure takes librdkafka's names, since franz-go has none of its own.
func configure(bootstrap string, settings map[string]string) string {
	configured = nil
	if strings.HasSuffix(settings["security.protocol"], "SSL") {
		configured = append(configured, kgo.DialTLSConfig(tlsConfig(settings)))
	}
	if strings.HasPrefix(settings["security.protocol"], "SASL") {
		configured = append(configured, kgo.SASL(mechanism(settings)))
	}
	if rack, ok := settings["client.rack"]; ok {
		configured = append(configured, kgo.Rack(rack))
	}
	return cmp.Or(settings["bootstrap.servers"], bootstrap)
}

func tlsConfig(settings map[string]string) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(lines.Must(os.ReadFile(settings["ssl.ca.location"])))
	if certificate, ok := settings["ssl.certificate.location"]; ok {
		config.Certificates = []tls.Certificate{lines.Must(tls.LoadX509KeyPair(certificate, settings["ssl.key.location"]))}
	}
	return config
}

func mechanism(settings map[string]string) sasl.Mechanism {
	user, password := settings["sasl.username"], settings["sasl.password"]
	switch settings["sasl.mechanism"] {
	case "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	case "OAUTHBEARER":
		return oauth.Auth{Token: fetchToken(settings)}.AsMechanism()
	}
	log.Fatal("unknown mechanism ", settings["sasl.mechanism"])
	return nil
}

func fetchToken(settings map[string]string) string {
	form := strings.NewReader("grant_type=client_credentials")
	request := lines.Must(http.NewRequest(http.MethodPost, settings["sasl.oauthbearer.token.endpoint.url"], form))
	request.SetBasicAuth(settings["sasl.oauthbearer.client.id"], settings["sasl.oauthbearer.client.secret"])
	reply := lines.Must(http.DefaultClient.Do(request))
	defer reply.Body.Close()
	var grant struct {
		Token string `json:"access_token"`
	}
	lines.Check(json.NewDecoder(reply.Body).Decode(&grant))
	return grant.Token
}
