# For a network from `martlet init --admin-from NAME`. Put its ca.pem and that router's
# prometheus.password beside this file, and give that router's admin listener in the url. It lists
# every router, and passes each scrape on over the links.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: martlet
    scrape_interval: 15s
    scheme: https
    tls_config: &tls {ca_file: ca.pem}
    basic_auth: &login {username: prometheus, password_file: prometheus.password}
    http_sd_configs:
      - url: https://localhost:9089/api/v1/scrape-targets
        tls_config: *tls
        basic_auth: *login
