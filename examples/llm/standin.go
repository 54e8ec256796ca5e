package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"
)

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type chatRequest struct {
	Model    string    `json:"model"`
	Stream   bool      `json:"stream"`
	Messages []message `json:"messages"`
}

// A standIn is no model: it streams one of two canned answers.
type standIn struct {
	*httptest.Server
	requests atomic.Int32
}

func startStandIn() *standIn {
	s := &standIn{}
	s.Server = httptest.NewServer(s)
	return s
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	words := []string{"Go", " to", " Lisbon.\n"}
	if strings.Contains(string(body), "Lisbon") {
		words = []string{"Ride", " the", " tram,", " then", " eat.\n"}
	}
	stalls := s.requests.Add(1) == 2
	w.Header().Set("Content-Type", "text/event-stream")
	for _, word := range words {
		time.Sleep(50 * time.Millisecond)
		delta, _ := json.Marshal(message{"assistant", word})
		fmt.Fprintf(w, "data: {\"choices\": [{\"delta\": %s}]}\n\n", delta)
		_ = http.NewResponseController(w).Flush()
		if stalls && word == " tram," { // so that the shutdown always comes halfway
			<-req.Context().Done()
			return
		}
	}
	fmt.Fprintf(w, "data: {\"choices\": [], \"usage\": {\"total_tokens\": %d}}\n\ndata: [DONE]\n\n", len(words))
}
