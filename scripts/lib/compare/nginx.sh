# shellcheck shell=bash
# nginx as a relay that stores nothing. Needs measure.sh.

# One worker is nginx at its cheapest per request.
write_nginx_config() {
    if ((EUID == 0)); then echo "user nobody $(id -gn nobody);"; fi
    cat <<CONFIG
daemon off;
worker_processes 1;
pid nginx.pid;
error_log stderr;
events { worker_connections 4096; }
http {
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    client_max_body_size 2m;
    client_body_buffer_size 2m;
    keepalive_requests 1000000000;
    upstream subscriber {
        server 127.0.0.1:$2;
        keepalive 1024;
        keepalive_requests 1000000000;
    }
    server {
        listen 127.0.0.1:$1;
        location / {
            proxy_pass http://subscriber;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }
    }
}
CONFIG
}

# start_nginx PORT SUBSCRIBER_PORT
start_nginx() {
    local prefix=${work:?}/nginx
    rm -rf "$prefix"
    mkdir "$prefix"
    write_nginx_config "$1" "$2" >"$prefix/nginx.conf"
    start_server nginx -e stderr -p "$prefix/" -c "$prefix/nginx.conf"
    # nginx writes its pid once it has bound the port.
    await_server test -s "$prefix/nginx.pid"
}
